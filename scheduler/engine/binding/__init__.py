"""What happens to an assumed pod before its Binding is sent."""
