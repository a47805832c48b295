"""The four engines that turn a source and an instance into objects."""
