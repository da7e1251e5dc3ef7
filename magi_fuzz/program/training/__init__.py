"""What training code puts around its ops, and the custom ops that it calls."""
