"""`hushql demo`: the main job from start to end, on a made-up shop."""
