"""What the tests share: ways to run the product, and stand-ins for hardware."""
