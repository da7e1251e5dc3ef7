"""A test case as data. `data`, `codec` and `printer` work without torch, so the coordinator never imports it."""
