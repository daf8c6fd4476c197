# For a flow: a table with a row for each point, or a NumPy file.
_target_: uq_lightning.data.Points
file: ???  # a CSV, .xlsx, .xls, .ods or .npy file
columns: []  # the coordinates' headers, or an array's positions; empty is all but id, patient and split
skip_incomplete: false  # leave out the rows that lack a coordinate
decimal: null  # the decimal mark, where 1,234 could be read in both ways
encoding: utf-8
sheet: null
