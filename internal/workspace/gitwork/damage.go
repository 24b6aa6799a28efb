package gitwork

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"syscall"

	"godel.dev/godel/internal/workspace/git"
)

// soundObjects returns a folder with those of the objects that are not corrupt. Git takes a corrupt
// object for one that it has, and fails only when it packs it.
func (r *repository) soundObjects(ctx context.Context, objects string) (string, error) {
	loose, _ := fs.Glob(os.DirFS(objects), "??/*")
	packs, _ := fs.Glob(os.DirFS(objects), "pack/*.idx")
	sound, corrupt := []string{"info/alternates"}, false
	for _, name := range loose {
		id := strings.Replace(name, "/", "", 1)
		if !git.IsID(id) {
			continue
		}
		switch err := checkLoose(filepath.Join(objects, name), id); {
		case errors.Is(err, fs.ErrPermission) || ctx.Err() != nil:
			return "", cmp.Or(ctx.Err(), err)
		case err != nil:
			corrupt = true
		default:
			sound = append(sound, name)
		}
	}
	for _, name := range packs {
		// Checking a pack takes long, so that waits until something has failed.
		if r.Rescue && isDamage(git.Runner{Dir: r.scratch, Isolated: true}.Run(ctx, "verify-pack", "--object-format="+string(r.layout.Format), filepath.Join(objects, name))) {
			corrupt = true
			continue
		}
		sound = append(sound, name, strings.TrimSuffix(name, ".idx")+".pack", strings.TrimSuffix(name, ".idx")+".promisor")
	}
	if !corrupt {
		return objects, nil
	}
	r.lacksObjects = true
	links := filepath.Join(r.private, "sound")
	for _, name := range sound {
		if err := errors.Join(os.MkdirAll(filepath.Join(links, path.Dir(name)), 0o755), os.Symlink(filepath.Join(objects, name), filepath.Join(links, name))); err != nil {
			return "", err
		}
	}
	return links, nil
}

func checkLoose(path, id string) error {
	// Opening a FIFO would block.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if !git.IsLooseObject(file, id) {
		return errors.New("the object is corrupt")
	}
	return nil
}

// isWhole reports whether the repository has all that the objects need.
func (r *repository) isWhole(ctx context.Context, ids ...string) bool {
	_, err := r.listObjects(ctx, revisionRange(ids, r.base), "--quiet")
	return !isDamage(err)
}

// salvage moves each ref back to its last commit that is whole. It returns those of the logged commits that are.
func (r *repository) salvage(ctx context.Context, logged []string) []string {
	r.lacksObjects = true
	damage := func(name string) {
		r.leaveOut(".git", "objects are missing or corrupt, so the last commits of "+name+" are lost; the files are not")
	}
	if head := r.lastWhole(ctx, r.head); head != r.head || head == "" {
		// The ref may name the very commit that is corrupt, and then only the reflog knows the one before.
		if log := reflog(filepath.Join(r.layout.GitDir, "logs/HEAD")); len(log) > 0 && !r.isWhole(ctx, log[0]) {
			damage("HEAD")
			if i := slices.IndexFunc(log, func(id string) bool { return r.isWhole(ctx, id) }); head == "" && i >= 0 {
				head = log[i]
			}
		}
		r.head = cmp.Or(head, r.base)
	}
	r.salvageOthers(ctx, r.others, damage)
	r.others = slices.DeleteFunc(r.others, func(other ref) bool { return other.id == "" })
	return slices.DeleteFunc(logged, func(id string) bool { return !r.isWhole(ctx, id) })
}

// salvageOthers halves the refs, since there may be thousands, of which few are broken.
func (r *repository) salvageOthers(ctx context.Context, refs []ref, damage func(name string)) {
	switch some := (history{others: refs}); {
	case len(refs) == 0 || r.isWhole(ctx, some.otherIDs()...):
	case len(refs) == 1:
		damage(refs[0].name)
		refs[0].id = r.lastWhole(ctx, refs[0].id)
	default:
		r.salvageOthers(ctx, refs[:len(refs)/2], damage)
		r.salvageOthers(ctx, refs[len(refs)/2:], damage)
	}
}

// lastWhole follows first parents from a commit, and returns "" if it finds none that is whole.
func (r *repository) lastWhole(ctx context.Context, id string) string {
	if id == "" {
		return ""
	}
	output, _ := r.git.Feed(ctx, revisionRange([]string{id}, r.base), "rev-list", "--first-parent", "--stdin")
	chain := append([]string{id}, strings.Fields(output)...)
	return append(chain, "")[sort.Search(len(chain), func(i int) bool { return r.isWhole(ctx, chain[i]) })]
}

// makeReadable lets the owner read all below dir, and reports whether that changed anything. A
// capability is not enough, since git asks access(2), which ignores it.
func makeReadable(dir string) (changed bool) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		info, _ := os.Lstat(path)
		if info == nil || info.Mode()&fs.ModeSymlink != 0 {
			return nil
		}
		needed := fs.FileMode(0o400)
		if info.IsDir() {
			needed = 0o500
		}
		if info.Mode()&needed != needed && os.Chmod(path, info.Mode()|needed) == nil {
			changed = true
		}
		return nil
	})
	return changed
}
