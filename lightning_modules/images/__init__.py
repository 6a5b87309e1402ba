"""What lets a stage learn from images: their encoders, and the settings that go with them."""
