package kata

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/backend/remote"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// root is how a pod gets a template's root. The kubelet pulls the image, which a user who is not root
// cannot change. So each top folder that differs from it, or must be writable, is a copy laid over it.
type root struct {
	layers, own []string
}

func planRoot(ctx context.Context, shape driver.Shape) (planned root, err error) {
	if !shape.Image {
		return planned, nil
	}
	if shape.Fixtures.Image == "" {
		return planned, api.FieldErrorf(api.CodeUnsupported, "template", "a cluster can pull only from a registry; push the image to one, and build the template from there")
	}
	if planned.layers, err = shape.Fixtures.Root.Layers(ctx); err != nil {
		return planned, err
	}
	image := planned.layers[len(planned.layers)-1]
	own := map[string]bool{"home": true}
	for _, needed := range []string{shape.Fixtures.Workdir, hostenv.ImageEnv(planned.layers, shape.User, nil)["HOME"]} {
		if top := topFolder(needed); top != "" && isFolderOrFree(filepath.Join(image, top)) {
			own[top] = true
		}
	}
	for _, layer := range planned.layers {
		if layer == image && !shape.Fixtures.Build {
			break
		}
		entries, err := os.ReadDir(layer)
		if err != nil {
			return planned, err
		}
		for _, entry := range entries {
			if entry.IsDir() && isFolderOrFree(filepath.Join(image, entry.Name())) {
				own[entry.Name()] = true
			} else if layer != image {
				return planned, api.FieldErrorf(api.CodeUnsupported, "template", "/%.100s differs from the image's, and a pod can change only what is in the root's folders", entry.Name())
			}
		}
	}
	planned.own = slices.DeleteFunc(slices.Sorted(maps.Keys(own)), func(top string) bool { return !remote.CanOwn(top) || "/"+top == guestDir })
	return planned, nil
}

func isFolderOrFree(path string) bool {
	info, err := os.Lstat(path)
	return err != nil || info.IsDir()
}

// environment is that of the sandbox's own container, and not the sidecar's.
func (in *instance) environment(ctx context.Context, layout remote.Layout) (map[string]string, error) {
	env, err := in.sandbox.Environment(ctx)
	if err != nil {
		return nil, err
	}
	user := map[string]string{"USER": "agent", "LOGNAME": "agent"}
	if shape := in.copyState().Shape; shape.Image {
		user = hostenv.ImageEnv(layout.Lower["/"], shape.User, nil)
	}
	for _, variable := range []string{"HOME", "USER", "LOGNAME"} {
		if value := user[variable]; value != "" {
			env[variable] = value
		}
	}
	return env, nil
}

// addPullSecret lets the kubelet pull an image as the driver did. No pod can read them.
func (d *kata) addPullSecret(ctx context.Context, pod *corev1.Pod, image string) error {
	reference, err := name.ParseReference(image)
	if err != nil {
		return api.Invalidf("template", "%v", err)
	}
	registry := reference.Context().RegistryStr()
	found, err := authn.Resolve(ctx, authn.DefaultKeychain, reference.Context())
	var login *authn.AuthConfig
	if err == nil {
		login, err = authn.Authorization(ctx, found)
	}
	if err != nil {
		return api.FieldErrorf(api.CodeUnavailable, "template", "Docker's credentials for %s cannot be read on the node: %v", registry, err)
	}
	if login.Password == "" {
		return nil
	}
	content, err := json.Marshal(map[string]any{"auths": map[string]any{registry: map[string]string{"username": login.Username, "password": login.Password}}})
	if err != nil {
		return err
	}
	secret := &corev1.Secret{
		TypeMeta: typeOf("Secret"), ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: "registry-" + digestOf(registry)},
		Type: corev1.SecretTypeDockerConfigJson, Data: map[string][]byte{corev1.DockerConfigJsonKey: content},
	}
	pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: secret.Name}}
	return refusal("storing a registry's credentials", d.cluster.apply(ctx, manifest{coreGroup, "secrets", secret}))
}
