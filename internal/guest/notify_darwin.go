package guest

// A guest on macOS is never confined, and so has no Network.
func userOfPort(uint16, bool) func() int { return func() int { return 0 } }
func printFor(int, string)               {}
