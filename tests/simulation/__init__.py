"""A seeded simulation of the real engine on a fake clock, which tests the six laws."""
