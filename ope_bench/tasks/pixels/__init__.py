"""dm_control's tasks as images: the renderer, the simulator that uses it, and logs of frames."""
