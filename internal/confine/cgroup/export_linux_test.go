package cgroup

// These are for the tests that use hosttest, which imports this package.
var (
	Locate      = locate
	Write       = write
	ReadFields  = readFields
	PidsDir     = Group.pidsDir
	FrozenDir   = Group.frozenDir
	IsFrozen    = Group.isFrozen
	ThreadsFile = Group.threadsFile
)
