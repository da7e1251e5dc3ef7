"""Programs with state: their weights and layers, and the `nn.Module` that holds them."""
