"""What runs on lab hosts: one module for each program, which writes its configuration to a disk."""
