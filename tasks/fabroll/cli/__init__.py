"""The Invoke tasks: flags in, exit status out."""
