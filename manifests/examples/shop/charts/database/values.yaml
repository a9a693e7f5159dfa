# Random if it is empty, as in many charts.
password: ""
storageClass: standard
