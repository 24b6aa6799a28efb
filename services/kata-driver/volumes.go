package kata

import (
	"context"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

const claims = "persistentvolumeclaims"

func claimName(volumeID string) string { return "volume-" + digestOf(volumeID) }

func checkVolumes(shape driver.Shape) error {
	for _, volume := range shape.Fixtures.Volumes {
		if "/"+topFolder(volume.Path) == guestDir {
			return api.Invalidf("volume", "%s clashes with the sandbox's own %s; name another place, such as /data", volume.Path, guestDir)
		}
	}
	_, err := hostenv.VolumeMounts("/", shape.Fixtures.Volumes, shape.Image, nil)
	return err
}

func (d *kata) claimVolumes(ctx context.Context, namespace string, volumes []driver.VolumeMount) error {
	for _, volume := range volumes {
		claim := &corev1.PersistentVolumeClaim{
			TypeMeta:   typeOf("PersistentVolumeClaim"),
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: claimName(volume.ID), Labels: map[string]string{installationLabel: d.Namespace, volumeLabel: labelValue(volume.ID)}},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: bytesOf(volume.Size)}},
			},
		}
		if d.SharedVolumes {
			claim.Spec.AccessModes[0] = corev1.ReadWriteMany
		}
		if d.StorageClass != "" {
			claim.Spec.StorageClassName = &d.StorageClass
		}
		err := d.cluster.apply(ctx, manifest{coreGroup, claims, claim})
		if (apierrors.IsInvalid(err) || apierrors.IsForbidden(err)) && d.cluster.core.Get().Namespace(namespace).Resource(claims).Name(claim.Name).Do(ctx).Error() == nil {
			// Claims never shrink, and not every class lets them grow.
			slog.Warn("a volume keeps its size and class", "volume", volume.ID, "why", err)
		} else if err != nil {
			return refusal("claiming a volume", err)
		}
	}
	return nil
}

func (d *kata) RemoveVolume(ctx context.Context, id string) error {
	return retry(ctx, func(ctx context.Context) error {
		var found corev1.PersistentVolumeClaimList
		err := d.cluster.core.Get().Resource(claims).Param("labelSelector", installationLabel+"="+d.Namespace+","+volumeLabel+"="+labelValue(id)).Do(ctx).Into(&found)
		for _, claim := range found.Items {
			if failed := d.cluster.core.Delete().Namespace(claim.Namespace).Resource(claims).Name(claim.Name).Do(ctx).Error(); failed != nil && !apierrors.IsNotFound(failed) {
				err = failed
			}
		}
		return err
	})
}
