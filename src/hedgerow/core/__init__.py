"""What every package uses: errors, progress, threads, safe writing and validation."""
