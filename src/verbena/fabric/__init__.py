"""Who gets which GUID, and which partition it belongs in. Nothing here does any I/O."""
