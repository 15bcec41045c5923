"""Pictures of any size, and videos, through a network that knows one scale."""
