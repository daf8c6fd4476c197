# The checkpoint's own. A setting that is not null changes it.
draws: null
uncertainty: null
seed: null
