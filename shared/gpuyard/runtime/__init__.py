"""What runs beside a program, so that plain `pulumi up` is safe."""
