"""Stock PyTorch against PyTorch under `lanewise.torch.accelerate()`."""
