"""What the operator wants: profile files, built-in names and spelt-out layouts."""
