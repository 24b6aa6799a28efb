package sharefs

import (
	"errors"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// sidecarFolderName is a folder at the top of a share, which guests can neither see nor name.
// Symlinks, FIFOs and sockets cannot have user attributes, so an empty file in there, a sidecar,
// carries the attribute for each that needs one. A sidecar is named after its file's identity, so
// it holds for every hard link and after every rename.
const sidecarFolderName = ".godel-owners"

func (f *file) needsSidecar() bool { return f.kind() != unix.S_IFREG && f.kind() != unix.S_IFDIR }

func sidecarName(f *file) string { return strconv.FormatUint(f.identity, 16) }

// isReserved says whether a path is the sidecars' folder or lies in it.
func (s *openedShare) isReserved(path string) bool {
	first, _, _ := strings.Cut(path, "/")
	return first == sidecarFolderName && s.hasOwners()
}

// sidecarFolder opens the folder once for a request, however many symlinks that lists.
func (s *openedShare) sidecarFolder() (fd int, err error) {
	if s.sidecars < 0 {
		s.sidecars, err = s.openBeneath(s.root, sidecarFolderName, unix.O_PATH|unix.O_DIRECTORY)
	}
	return s.sidecars, err
}

func (s *openedShare) setSidecar(f *file, o ownership) error {
	switch {
	case o.plain() && !f.hasOwner:
		return nil
	case o.plain():
		return s.removeSidecar(f)
	case f.links == 0:
		return unix.ESTALE // Nothing would ever remove the sidecar.
	case !f.hasOwner:
		if err := s.addSidecar(f); err != nil {
			return err
		}
	}
	err := unix.Lsetxattr(pathOf(s.sidecars)+"/"+sidecarName(f), ownerAttribute, []byte(o.text()), 0)
	if err != nil && !f.hasOwner {
		return errors.Join(err, s.removeSidecar(f))
	}
	return err
}

// addSidecar accepts one that a killed server has left without its attribute.
func (s *openedShare) addSidecar(f *file) error {
	if err := s.Quota.reserve(blockSize); err != nil {
		return err
	}
	defer s.Quota.release(blockSize)
	if err := s.chargeIfNew(unix.Mkdirat(s.root, sidecarFolderName, 0o700)); err != nil {
		return err
	}
	folder, err := s.sidecarFolder()
	if err != nil {
		return err
	}
	return s.chargeIfNew(unix.Mknodat(folder, sidecarName(f), unix.S_IFREG|0o600, 0))
}

// chargeIfNew takes the result of making an entry that may be there already.
func (s *openedShare) chargeIfNew(err error) error {
	if err == nil {
		s.Quota.charge(blockSize)
	}
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

// removeSidecar relies on the folder being open, as it is once a sidecar has been read or added.
func (s *openedShare) removeSidecar(f *file) error {
	if err := unix.Unlinkat(s.sidecars, sidecarName(f), 0); err != nil {
		return err
	}
	s.Quota.charge(-blockSize)
	return nil
}
