"""Conversations that are a list of items, as the OpenAI Agents SDK keeps them."""
