"""`report.html` and `care-report`. Nothing here imports torch, and all of it works from a run's folder alone.

runs        a run's folder, read
variants    runs grouped by their configs, and labelled
scores      eval folders, read
curves      a run's fields as curves, smoothed or averaged over seeds
plot        curves as a PNG, SVG or PDF
charts      a run's fields as charts
sections    one run's page, and what every run has on it; list your section here
failures    the signal from wrong rollouts and repairs
perception  checklists
episodes    an agent's calls, and the reward's parts
signature   the √K′ fit
cycles      self-learning, cycle by cycle
comparison  what the page of several runs shows
table       methods by benchmarks, also as CSV and LaTeX
page        sections become HTML, by way of templates/
live        the page of a run in progress
build       the page of whatever some folders hold
command     `care-report`
"""
