"""The back-office application shows the ERP's tables on a screen, for a pointer and a keyboard."""
