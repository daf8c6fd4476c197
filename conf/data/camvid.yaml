# CamVid's label file. Its published splits share sequences, which would be refused. For your own frames, use data=table.
defaults: [table, _self_]
independent: true
