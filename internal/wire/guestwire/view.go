package guestwire

// OpView is another operation, made for a viewer. It is an operation of its own so that a guest which
// does not know of views refuses it.
const OpView Operation = "view"

// View says what a viewer's call may see. Its reading of output holds up no command, and keeps none alive.
type View struct {
	Operation Operation `json:"op"`
	// Root is the folder whose files it may read, but for those in the Closed ones.
	Root   string   `json:"root"`
	Closed []string `json:"closed,omitempty"`
}

// IsViewable reports whether a View can have the operation.
func (o Operation) IsViewable() bool {
	switch o {
	case OpReadFile, OpReadTree, OpStat, OpList, OpWatch, OpAttach:
		return true
	}
	return false
}
