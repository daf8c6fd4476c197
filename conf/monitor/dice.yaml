# Keep the weights whose masks have the highest Dice.
defaults: [nll, _self_]
metric: val/dice
