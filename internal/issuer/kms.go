package issuer

import (
	"context"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"path"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/kms/types"
)

// KMSKeys returns the keys in AWS KMS with those ARNs. It calls nothing, and KMS never gives out the private half.
func KMSKeys(cfg aws.Config, arns []string) []Key {
	client := kms.NewFromConfig(cfg)
	keys := make([]Key, len(arns))
	for i, arn := range arns {
		keys[i] = &kmsKey{client: client, arn: arn}
	}
	return keys
}

type kmsKey struct {
	client *kms.Client
	arn    string
	// public never changes, and anyone on the internet can ask for it.
	public atomic.Pointer[rsa.PublicKey]
}

// ID is the key's own id, which tells nothing of its account.
func (k *kmsKey) ID() string { return path.Base(k.arn) }

func (k *kmsKey) Public(ctx context.Context) (*rsa.PublicKey, error) {
	if public := k.public.Load(); public != nil {
		return public, nil
	}
	out, err := k.client.GetPublicKey(ctx, &kms.GetPublicKeyInput{KeyId: &k.arn})
	if err != nil {
		return nil, err
	}
	parsed, err := x509.ParsePKIXPublicKey(out.PublicKey)
	if err != nil {
		return nil, err
	}
	public, ok := parsed.(*rsa.PublicKey)
	if !ok {
		return nil, errors.New("it is not an RSA key")
	}
	k.public.Store(public)
	return public, nil
}

func (k *kmsKey) Sign(ctx context.Context, digest []byte) ([]byte, error) {
	out, err := k.client.Sign(ctx, &kms.SignInput{
		KeyId: &k.arn, Message: digest, MessageType: types.MessageTypeDigest, SigningAlgorithm: types.SigningAlgorithmSpecRsassaPkcs1V15Sha256,
	})
	if err != nil {
		return nil, err
	}
	return out.Signature, nil
}
