package jail

import "golang.org/x/sys/unix"

const nativeArchitecture = unix.AUDIT_ARCH_AARCH64

var (
	refusedArchitectureCalls []uint32
	linkCalls                = []uint32{unix.SYS_LINKAT}
	renameCalls              = []uint32{unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}
)
