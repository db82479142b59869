.class public Lorg/example/Cart;
.super Ljava/lang/Object;

.field private items:I

.method public static add()V
    .registers 1
    const v0, 0x1add1add
    invoke-static {}, Lorg/example/Cart;->compiled()V
    return-void
.end method

.method public total()V
    .registers 2
    const v0, 0x70747074
    invoke-static {}, Lorg/example/Cart;->run()V
    return-void
.end method

.method public static native run()V
.end method
