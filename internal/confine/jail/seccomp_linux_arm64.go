package jail

import "golang.org/x/sys/unix"

const nativeArchitecture = unix.AUDIT_ARCH_AARCH64

var (
	refusedArchitectureCalls []uint32
	chownCalls               = []uint32{unix.SYS_FCHOWN, unix.SYS_FCHOWNAT}
	renameCalls              = []uint32{unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}
)
