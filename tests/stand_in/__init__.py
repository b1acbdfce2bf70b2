"""GPU calls on a stand-in for the driver, which runs each kernel's body on the CPU."""
