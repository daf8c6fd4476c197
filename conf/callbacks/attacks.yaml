# During validation, attack the network with DDN.
attacks:
  _target_: uq_lightning.callbacks.Evaluate
  every_n_validations: 5
  max_images: 100
  evaluations:
    - _target_: uq_lightning.evaluations.Attacks
      methods: [ddn]
      radii: ${radii}
      sigma: ${sigma}
      steps: 50
