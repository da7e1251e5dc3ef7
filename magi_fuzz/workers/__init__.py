"""Disposable processes that do everything which needs torch, on this machine or on a cluster."""
