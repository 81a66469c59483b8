"""This package models a conversation as chat completions has it, and handles its wire formats."""
