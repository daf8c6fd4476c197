# Example images for the report, such as the confident mistakes, with saliency maps.
examples:
  _target_: uq_lightning.evaluations.Examples
  count: 8
  maps: true  # beside each, the regions that drove its score
