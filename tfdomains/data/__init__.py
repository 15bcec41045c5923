"""Reading images from users' files and turning them into batches."""
