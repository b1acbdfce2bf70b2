"""What the tests share: references, sample calls, harnesses and stand-ins."""
