# The precision, compilation and adaptive draws of test and prediction.
_target_: uq_lightning.Inference
precision: float32  # bfloat16, float16, or auto: bfloat16 where the hardware has it
compile: false
adaptive: false  # let an image stop drawing, as predictor.tolerance=0.02 does
