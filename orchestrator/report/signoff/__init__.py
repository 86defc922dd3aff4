"""What `signoff` prints and writes."""
