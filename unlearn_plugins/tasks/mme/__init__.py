"""The MME benchmark."""
