"""From files to pixels: the one decoder, the one preprocessor, and labelled image sets."""
