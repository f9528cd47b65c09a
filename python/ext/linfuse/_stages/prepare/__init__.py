"""From any valid program to generics whose every access is known to be safe."""
