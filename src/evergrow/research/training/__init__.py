"""Training in PyTorch: one loop that serves every method, and the code that runs it on a device.

The modules, from the top down:

- `learner` puts a method and its head on the device, and has the method learn a task.
- `loop` is the training loop, with the optimiser and the checkpoints.
- `batches` shuffles and augments a task's images, using the random streams from `seeds`.
- `micro_batches` splits a batch that is too large for the memory, and `cuda_graphs` replays steps on a GPU.
- `features` runs the backbone without gradients, and `tracing` exports it to ONNX.
- `hardware` chooses the device and the precision, and `job` connects the processes that torchrun starts.
"""
