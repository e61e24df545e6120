"""A model directory of any task: its layout, its weights, and the origin of its predictions."""
