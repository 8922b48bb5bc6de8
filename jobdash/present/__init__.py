"""Labels, colours and layouts that the faces share. All text that leaves here is safe to show."""
