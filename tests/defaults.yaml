# Only the keys that have no default.
model: {path: unused}
data: {train: unused}
