"""PyObjC's conventions, and the values of Foundation."""
