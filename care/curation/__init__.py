"""The work behind `care-data`: checking a data set, and building one without duplicates or benchmark questions."""
