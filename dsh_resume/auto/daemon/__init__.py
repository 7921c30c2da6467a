"""The daemon. `loop` joins `watching`, `scanning` and `idle`; `control` and `service` start and stop it."""
