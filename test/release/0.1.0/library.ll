; ModuleID = 'strew'
source_filename = "strew"
target datalayout = "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128"
target triple = "x86_64-conda-linux-gnu"

@strew.data.1 = private constant [16 x i8] c"\02\00\00\00\00\00\00\00\06\00\00\00\00\00\00\00", align 8
@strew.data.2 = private constant [16 x i8] c"\06\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00", align 8
@strew.data.3 = private constant [16 x i8] c"\04\00\00\00\00\00\00\00\03\00\00\00\00\00\00\00", align 8
@strew.data.4 = private constant [16 x i8] c"\03\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00", align 8
@strew.data.5 = private constant [16 x i8] c"\04\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00", align 8
@strew.data.6 = private constant [16 x i8] c"\00\02\00\00\00\00\00\00\00\02\00\00\00\00\00\00", align 8
@strew.data.7 = private constant [16 x i8] c"\00\02\00\00\00\00\00\00\01\00\00\00\00\00\00\00", align 8
@strew.data.8 = private constant [8 x i8] c"\10\00\00\00\00\00\00\00", align 8
@strew.data.9 = private constant [8 x i8] c"\01\00\00\00\00\00\00\00", align 8
@strew.data.10 = private constant [12 x i8] c"\00\00\80?\00\00\00@\00\00@@", align 64
@strew.data.11 = private constant [96 x i8] c"\00\00\00\00\00\00\80?\00\00\00@\00\00@@\00\00\80@\00\00\A0@\00\00\C0@\00\00\E0@\00\00\00A\00\00\10A\00\00 A\00\000A\00\00@A\00\00PA\00\00`A\00\00pA\00\00\80A\00\00\88A\00\00\90A\00\00\98A\00\00\A0A\00\00\A8A\00\00\B0A\00\00\B8A", align 64
@strew.data.12 = private constant [16 x i8] c"\04\00\00\00\00\00\00\00\06\00\00\00\00\00\00\00", align 8
@strew.data.13 = private constant [16 x i8] c"\06\00\00\00\00\00\00\00\04\00\00\00\00\00\00\00", align 8
@strew.data.14 = private constant [16 x i8] c"\03\00\00\00\00\00\00\00\04\00\00\00\00\00\00\00", align 8
@strew.data.15 = private constant [41 x i8] c"source.mlir:23:3: the input is not valid\00", align 1
@strew.entries = private constant { ptr, ptr, ptr } { ptr @strew.main.run, ptr @strew.main.result_sizes, ptr @strew.main.workspace_size }
@strew.blobs = private constant { ptr, i64 } { ptr @strew.data.11, i64 96 }
@strew_library = constant { i64, i64, ptr, i64, ptr, ptr, i64 } { i64 7091318348330464371, i64 1, ptr @strew.data.16, i64 1242, ptr @strew.entries, ptr @strew.blobs, i64 1 }
@strew.data.16 = private constant [1242 x i8] c"\00.\0564bit\03adx\03aes\03avx\04avx2\03bmi\04bmi2\0Aclflushopt\04clwb\06clzero\04cmov\05crc32\04cx16\03cx8\04f16c\03fma\08fsgsbase\04fxsr\07invpcid\05lzcnt\03mmx\05movbe\06pclmul\03pku\06popcnt\06prfchw\05rdpid\05rdrnd\06rdseed\04sahf\03sha\05shstk\03sse\04sse2\04sse3\06sse4.1\06sse4.2\05sse4a\05ssse3\04vaes\0Avpclmulqdq\08wbnoinvd\05xsave\06xsavec\08xsaveopt\06xsaves\02\01x\01y\02\02\02\01\04main\07\01a\00 \00 \02\80\80\80\80\80\80\80\80\80\01\06\02\00\02\02\00\00\00\01\00\01\01\01\02\00\00\01\01\00\01\00\04\FF\FF\FF\FF\FF\FF\FF\FF\FF\01\00\00\01w\00 \00 \02\06\04\01\01\01\02\00\00\00\01\00\01\00\04\FF\FF\FF\FF\FF\FF\FF\FF\FF\01\00\00\05terms\00 \00 \02\04\06\01\00\02\02\01\01\00\01\00\01\00\04\FF\FF\FF\FF\FF\FF\FF\FF\FF\01\00\00\05state\00 \00 \02\04\06\02\00\02\02\00\00\01\01\02\04\02\01\01\01\02\00\00\00\01\00\01\02\00\01\04\FF\FF\FF\FF\FF\FF\FF\FF\FF\01\00\00\06signal\00 \00 \01@\02\00\02\02\00\00\00\01\00\01\01\01\02\00\00\00\01\00\01\00\04\FF\FF\FF\FF\FF\FF\FF\FF\FF\01\00\00\06counts\02 \02 \02\80\04\80\04\01\01\01\02\01\00\00\01\00\01\00\04\FF\FF\FF\FF\FF\FF\FF\FF\FF\01\00\00\07isValid\02\01\02\01\00\00\00\01\FF\FF\FF\FF\FF\FF\FF\FF\FF\01\00\00\06\00\00 \00 \02\80\80\80\80\80\80\80\80\80\01\04\00\00\04\FF\FF\FF\FF\FF\FF\FF\FF\FF\01\00\00\00\00 \00 \02\04\06\01\00\02\02\00\00\01\01\00\01\00\04\FF\FF\FF\FF\FF\FF\FF\FF\FF\01\00\00\00\00 \00 \02\04\06\02\00\02\02\00\00\01\01\02\04\02\01\01\01\02\00\00\00\01\00\01\02\00\01\04\03\00\00\00\00 \00 \01>\02\00\02\02\00\00\00\01\00\01\01\01\02\00\00\00\01\00\01\00\04\FF\FF\FF\FF\FF\FF\FF\FF\FF\01\00\00\00\00 \00 \01~\02\00\02\02\00\00\00\01\00\01\01\01\02\00\00\00\01\00\01\00\04\FF\FF\FF\FF\FF\FF\FF\FF\FF\01\00\00\00\02 \02 \02\80\04\80\04\00\00\04\FF\FF\FF\FF\FF\FF\FF\FF\FF\01\00\00\08\03\01\00\02\02\01\00\02\02\00\00\00\01\00\01\01\00\02\02\00\00\01\01\00\01\02\04\06\01\02\04\06\02\00\00\00\00 \00\01\02\00\02\02\01\01\02\02\00\02\02\00\00\00\01\00\01\01\01\02\00\00\00\01\00\01\00\02\80\80\80\80\80\80\80\80\80\01\04\01\02\80\80\80\80\80\80\80\80\80\01\04\02\00\00\00\00 \00\00\01\01\01\02\01\01\01\02\01\00\00\01\00\01\00\02\80\04\80\04\01\02\80\04\80\04\02\00\00\00\02 \00\04\02\00\02\02\01\01\02\02\00\02\02\00\00\00\01\00\01\01\01\02\00\00\00\01\00\01\02\00\02\02\00\00\00\01\00\01\01\01\02\00\00\00\01\00\01\01~\02\01@\01\00\01>\01@\00\00 \00\04\02\00\02\02\01\01\02\02\00\02\02\00\00\00\01\00\01\01\01\02\00\00\00\01\00\01\02\00\02\02\00\00\00\01\00\01\01\01\02\00\00\00\01\00\01\01>\01\01@\01\00\01\01\03\00 \00\02\01\00\02\02\01\00\02\02\01\01\00\01\00\01\01\00\02\02\00\00\00\01\00\01\02\04\06\01\02\04\06\02\00\00\00\00 \00\01\01\01\01\02\01\01\01\02\00\00\00\01\00\01\00\02\06\04\01\02\06\04\02\00\00\00\00 \00\03\01\01\01\02\02\00\02\02\00\00\00\01\00\01\01\01\02\00\00\01\01\00\01\02\00\02\02\00\00\00\01\00\01\01\01\02\00\00\00\01\00\01\02\80\80\80\80\80\80\80\80\80\01\06\01\02\80\80\80\80\80\80\80\80\80\01\06\02\00\00\00\00 \00\01\00 \00 \00 \00\00\00\00\01\00\00 \00 \02\04\06\02\00\02\02\00\00\01\01\02\04\02\01\01\01\02\00\00\00\01\00\01\00\01\FF\FF\FF\FF\FF\FF\FF\FF\FF\01\00\00\00\00\00\00\01\00", align 64

; Function Attrs: noinline nounwind optnone
define internal i32 @strew.main.result_sizes(ptr %0, ptr %1, ptr %2) #0 {
  %4 = load i64, ptr %1, align 4
  store i64 %4, ptr %2, align 4
  ret i32 0
}

; Function Attrs: noinline nounwind optnone
define internal i32 @strew.main.workspace_size(ptr %0, ptr %1, ptr %2) #0 {
  %4 = load i64, ptr %1, align 4
  %5 = add i64 %4, 1
  %6 = sdiv i64 %5, 2
  %7 = getelementptr nusw i8, ptr %0, i32 8
  %8 = load i64, ptr %7, align 4
  %9 = udiv i64 %8, 2
  %10 = urem i64 %9, 2
  %11 = mul i64 %10, %6
  %12 = sub i64 %4, %11
  %13 = call i64 @llvm.smin.i64(i64 %6, i64 %12)
  %14 = call i64 @llvm.smax.i64(i64 %13, i64 0)
  %15 = add i64 %14, 1
  %16 = sdiv i64 %15, 2
  %17 = urem i64 %8, 2
  %18 = mul i64 %17, %16
  %19 = sub i64 %14, %18
  %20 = call i64 @llvm.smin.i64(i64 %16, i64 %19)
  %21 = call i64 @llvm.smax.i64(i64 %20, i64 0)
  %22 = mul i64 %21, 6
  %23 = mul i64 %22, 4
  %24 = call i64 @llvm.smax.i64(i64 %23, i64 0)
  %25 = add i64 %24, 31
  %26 = and i64 %25, -32
  %27 = add i64 %26, 96
  %28 = call i64 @llvm.smax.i64(i64 %27, i64 1048576)
  %29 = mul i64 %17, 16
  %30 = sub i64 31, %29
  %31 = call i64 @llvm.smin.i64(i64 %30, i64 16)
  %32 = call i64 @llvm.smax.i64(i64 %31, i64 0)
  %33 = sub i64 %32, 1
  %34 = add i64 %33, 3
  %35 = call i64 @llvm.smin.i64(i64 %32, i64 1)
  %36 = mul i64 %34, %35
  %37 = mul i64 %36, 4
  %38 = call i64 @llvm.smax.i64(i64 %28, i64 %37)
  %39 = add i64 %38, 15
  %40 = and i64 %39, -16
  %41 = mul i64 %21, 4
  %42 = mul i64 %41, 4
  %43 = add i64 %40, %42
  %44 = call i64 @llvm.smax.i64(i64 %43, i64 0)
  %45 = add i64 %44, 15
  %46 = and i64 %45, -16
  %47 = add i64 %46, 48
  %48 = call i64 @llvm.smax.i64(i64 %47, i64 0)
  store i64 %48, ptr %2, align 4
  ret i32 0
}

; Function Attrs: noinline nounwind optnone
define internal i32 @strew.main.run(ptr %0, ptr %1, ptr %2, ptr %3, ptr %4) #0 {
  %6 = alloca i8, i64 112, align 16
  %7 = load i64, ptr %1, align 4
  %8 = add i64 %7, 1
  %9 = sdiv i64 %8, 2
  %10 = getelementptr nusw i8, ptr %0, i32 8
  %11 = load i64, ptr %10, align 4
  %12 = udiv i64 %11, 2
  %13 = urem i64 %12, 2
  %14 = mul i64 %13, %9
  %15 = sub i64 %7, %14
  %16 = call i64 @llvm.smin.i64(i64 %9, i64 %15)
  %17 = call i64 @llvm.smax.i64(i64 %16, i64 0)
  %18 = add i64 %17, 1
  %19 = sdiv i64 %18, 2
  %20 = urem i64 %11, 2
  %21 = mul i64 %20, %19
  %22 = sub i64 %17, %21
  %23 = call i64 @llvm.smin.i64(i64 %19, i64 %22)
  %24 = call i64 @llvm.smax.i64(i64 %23, i64 0)
  %25 = mul i64 %24, 6
  %26 = mul i64 %25, 4
  %27 = mul i64 %24, 4
  %28 = mul i64 %27, 4
  %29 = mul i64 %20, 16
  %30 = sub i64 31, %29
  %31 = call i64 @llvm.smin.i64(i64 %30, i64 16)
  %32 = call i64 @llvm.smax.i64(i64 %31, i64 0)
  %33 = sub i64 %32, 1
  %34 = add i64 %33, 3
  %35 = call i64 @llvm.smin.i64(i64 %32, i64 1)
  %36 = mul i64 %34, %35
  %37 = mul i64 %36, 4
  %38 = call i64 @llvm.smax.i64(i64 %26, i64 0)
  %39 = add i64 %38, 31
  %40 = and i64 %39, -32
  %41 = add i64 %40, 96
  %42 = call i64 @llvm.smax.i64(i64 %41, i64 1048576)
  %43 = call i64 @llvm.smax.i64(i64 %42, i64 %37)
  %44 = add i64 %43, 15
  %45 = and i64 %44, -16
  %46 = add i64 %45, %28
  %47 = call i64 @llvm.smax.i64(i64 %46, i64 0)
  %48 = add i64 %47, 15
  %49 = and i64 %48, -16
  %50 = add i64 %49, 48
  %51 = call i64 @llvm.smax.i64(i64 %50, i64 0)
  %52 = load i64, ptr %1, align 4
  %53 = getelementptr nusw i8, ptr %0, i32 8
  %54 = load i64, ptr %53, align 4
  %55 = udiv i64 %54, 2
  %56 = urem i64 %55, 2
  %57 = add i64 %52, 1
  %58 = sdiv i64 %57, 2
  %59 = add i64 %52, 1
  %60 = sdiv i64 %59, 2
  %61 = mul i64 %56, %60
  %62 = sub i64 %52, %61
  %63 = call i64 @llvm.smin.i64(i64 %58, i64 %62)
  %64 = call i64 @llvm.smax.i64(i64 %63, i64 0)
  %65 = getelementptr nusw i8, ptr %2, i32 144
  %66 = load ptr, ptr %65, align 8
  %67 = load i8, ptr %66, align 1
  %68 = trunc i8 %67 to i1
  br i1 %68, label %69, label %70

69:                                               ; preds = %5
  br label %76

70:                                               ; preds = %5
  %71 = load ptr, ptr %0, align 8
  %72 = load ptr, ptr %71, align 8
  %73 = call i32 %72(ptr %0, ptr @strew.data.15)
  %74 = icmp eq i32 %73, 0
  br i1 %74, label %75, label %317

75:                                               ; preds = %70
  br label %76

76:                                               ; preds = %69, %75
  %77 = getelementptr nusw i8, ptr %0, i32 8
  %78 = load i64, ptr %77, align 4
  %79 = udiv i64 %78, 2
  %80 = urem i64 %79, 2
  %81 = add i64 %52, 1
  %82 = sdiv i64 %81, 2
  %83 = add i64 %52, 1
  %84 = sdiv i64 %83, 2
  %85 = mul i64 %80, %84
  %86 = sub i64 %52, %85
  %87 = call i64 @llvm.smin.i64(i64 %82, i64 %86)
  %88 = call i64 @llvm.smax.i64(i64 %87, i64 0)
  %89 = getelementptr nusw i8, ptr %0, i32 8
  %90 = load i64, ptr %89, align 4
  %91 = urem i64 %90, 2
  %92 = add i64 %88, 1
  %93 = sdiv i64 %92, 2
  %94 = add i64 %88, 1
  %95 = sdiv i64 %94, 2
  %96 = mul i64 %91, %95
  %97 = sub i64 %88, %96
  %98 = call i64 @llvm.smin.i64(i64 %93, i64 %97)
  %99 = call i64 @llvm.smax.i64(i64 %98, i64 0)
  %100 = load ptr, ptr %2, align 8
  store i64 %52, ptr %6, align 4
  %101 = getelementptr nusw i8, ptr %6, i32 8
  store i64 6, ptr %101, align 4
  %102 = getelementptr nusw i8, ptr %6, i32 16
  store i64 %64, ptr %102, align 4
  %103 = getelementptr nusw i8, ptr %102, i32 8
  store i64 3, ptr %103, align 4
  %104 = getelementptr nusw i8, ptr %6, i32 32
  store ptr %100, ptr %104, align 8
  %105 = getelementptr nusw i8, ptr %104, i32 8
  store ptr %102, ptr %105, align 8
  %106 = getelementptr nusw i8, ptr %104, i32 16
  store ptr @strew.data.4, ptr %106, align 8
  %107 = getelementptr nusw i8, ptr %6, i32 64
  store i64 %99, ptr %107, align 4
  %108 = getelementptr nusw i8, ptr %107, i32 8
  store i64 6, ptr %108, align 4
  %109 = getelementptr nusw i8, ptr %6, i32 80
  store ptr %4, ptr %109, align 8
  %110 = getelementptr nusw i8, ptr %109, i32 8
  store ptr %107, ptr %110, align 8
  %111 = getelementptr nusw i8, ptr %109, i32 16
  store ptr @strew.data.2, ptr %111, align 8
  %112 = load ptr, ptr %0, align 8
  %113 = getelementptr nusw i8, ptr %112, i32 8
  %114 = load ptr, ptr %113, align 8
  %115 = call i32 %114(ptr %0, i64 7, ptr %6, ptr %104, ptr %109, i64 0)
  %116 = icmp eq i32 %115, 0
  br i1 %116, label %117, label %317

117:                                              ; preds = %76
  %118 = getelementptr nusw i8, ptr %4, i64 %40
  %119 = getelementptr nusw i8, ptr %2, i32 24
  %120 = load ptr, ptr %119, align 8
  store ptr %120, ptr %6, align 8
  %121 = getelementptr nusw i8, ptr %6, i32 8
  store ptr @strew.data.14, ptr %121, align 8
  %122 = getelementptr nusw i8, ptr %6, i32 16
  store ptr @strew.data.5, ptr %122, align 8
  %123 = getelementptr nusw i8, ptr %6, i32 32
  store ptr %118, ptr %123, align 8
  %124 = getelementptr nusw i8, ptr %123, i32 8
  store ptr @strew.data.13, ptr %124, align 8
  %125 = getelementptr nusw i8, ptr %123, i32 16
  store ptr @strew.data.5, ptr %125, align 8
  %126 = load ptr, ptr %0, align 8
  %127 = getelementptr nusw i8, ptr %126, i32 8
  %128 = load ptr, ptr %127, align 8
  %129 = call i32 %128(ptr %0, i64 6, ptr null, ptr %6, ptr %123, i64 0)
  %130 = icmp eq i32 %129, 0
  br i1 %130, label %131, label %317

131:                                              ; preds = %117
  %132 = mul i64 %99, 2
  %133 = mul i64 %132, 4
  %134 = mul i64 %133, 6
  %135 = load ptr, ptr %0, align 8
  %136 = getelementptr nusw i8, ptr %135, i32 24
  %137 = load ptr, ptr %136, align 8
  %138 = call i32 %137(ptr %0, i64 %134)
  %139 = icmp eq i32 %138, 0
  br i1 %139, label %140, label %317

140:                                              ; preds = %131
  %141 = getelementptr nusw i8, ptr %4, i64 %45
  store i64 %99, ptr %6, align 4
  %142 = getelementptr nusw i8, ptr %6, i32 8
  store i64 6, ptr %142, align 4
  %143 = getelementptr nusw i8, ptr %6, i32 16
  store i64 %99, ptr %143, align 4
  %144 = getelementptr nusw i8, ptr %143, i32 8
  store i64 4, ptr %144, align 4
  %145 = getelementptr nusw i8, ptr %6, i32 32
  store ptr %4, ptr %145, align 8
  %146 = getelementptr nusw i8, ptr %145, i32 8
  store ptr %6, ptr %146, align 8
  %147 = getelementptr nusw i8, ptr %145, i32 16
  store ptr @strew.data.2, ptr %147, align 8
  %148 = getelementptr nusw i8, ptr %145, i32 24
  store ptr %118, ptr %148, align 8
  %149 = getelementptr nusw i8, ptr %145, i32 32
  store ptr @strew.data.13, ptr %149, align 8
  %150 = getelementptr nusw i8, ptr %145, i32 40
  store ptr @strew.data.5, ptr %150, align 8
  %151 = getelementptr nusw i8, ptr %145, i32 48
  store ptr %141, ptr %151, align 8
  %152 = getelementptr nusw i8, ptr %145, i32 56
  store ptr %143, ptr %152, align 8
  %153 = getelementptr nusw i8, ptr %145, i32 64
  store ptr @strew.data.5, ptr %153, align 8
  %154 = load ptr, ptr %0, align 8
  %155 = getelementptr nusw i8, ptr %154, i32 16
  %156 = load ptr, ptr %155, align 8
  %157 = call i32 %156(ptr %0, i64 0, ptr %145, i64 0)
  %158 = icmp eq i32 %157, 0
  br i1 %158, label %159, label %317

159:                                              ; preds = %140
  %160 = getelementptr nusw i8, ptr %4, i64 %49
  %161 = getelementptr nusw i8, ptr %2, i32 48
  %162 = load ptr, ptr %161, align 8
  store ptr %162, ptr %6, align 8
  %163 = getelementptr nusw i8, ptr %6, i32 8
  store ptr @strew.data.12, ptr %163, align 8
  %164 = getelementptr nusw i8, ptr %6, i32 16
  store ptr @strew.data.2, ptr %164, align 8
  %165 = getelementptr nusw i8, ptr %6, i32 32
  store ptr %160, ptr %165, align 8
  %166 = getelementptr nusw i8, ptr %165, i32 8
  store ptr @strew.data.1, ptr %166, align 8
  %167 = getelementptr nusw i8, ptr %165, i32 16
  store ptr @strew.data.2, ptr %167, align 8
  %168 = load ptr, ptr %0, align 8
  %169 = getelementptr nusw i8, ptr %168, i32 8
  %170 = load ptr, ptr %169, align 8
  %171 = call i32 %170(ptr %0, i64 5, ptr null, ptr %6, ptr %165, i64 0)
  %172 = icmp eq i32 %171, 0
  br i1 %172, label %173, label %317

173:                                              ; preds = %159
  %174 = load ptr, ptr %0, align 8
  %175 = getelementptr nusw i8, ptr %174, i32 56
  %176 = load ptr, ptr %175, align 8
  %177 = call i32 %176(ptr %0, i64 0, ptr %6)
  %178 = icmp eq i32 %177, 0
  br i1 %178, label %179, label %317

179:                                              ; preds = %173
  %180 = load ptr, ptr %6, align 8
  %181 = getelementptr nusw i8, ptr %2, i32 72
  %182 = load ptr, ptr %181, align 8
  %183 = call i32 @kernel_0(ptr %0, ptr %182, ptr %180)
  %184 = icmp eq i32 %183, 0
  br i1 %184, label %185, label %317

185:                                              ; preds = %179
  %186 = getelementptr nusw i8, ptr %0, i32 8
  %187 = load i64, ptr %186, align 4
  %188 = urem i64 %187, 2
  %189 = mul i64 %188, 16
  %190 = sub i64 31, %189
  %191 = call i64 @llvm.smin.i64(i64 %190, i64 16)
  %192 = call i64 @llvm.smax.i64(i64 %191, i64 0)
  %193 = getelementptr nusw i8, ptr %0, i32 8
  %194 = load i64, ptr %193, align 4
  %195 = urem i64 %194, 2
  %196 = mul i64 %195, 16
  %197 = sub i64 31, %196
  %198 = call i64 @llvm.smin.i64(i64 %197, i64 16)
  %199 = call i64 @llvm.smax.i64(i64 %198, i64 0)
  %200 = sub i64 %199, 1
  %201 = add i64 %200, 3
  %202 = call i64 @llvm.smin.i64(i64 %199, i64 1)
  %203 = mul i64 %201, %202
  %204 = getelementptr nusw i8, ptr %2, i32 96
  %205 = load ptr, ptr %204, align 8
  store ptr %205, ptr %6, align 8
  %206 = getelementptr nusw i8, ptr %6, i32 8
  store ptr @strew.data.8, ptr %206, align 8
  %207 = getelementptr nusw i8, ptr %6, i32 16
  store ptr @strew.data.9, ptr %207, align 8
  %208 = getelementptr nusw i8, ptr %6, i32 32
  store i64 %203, ptr %208, align 4
  %209 = getelementptr nusw i8, ptr %6, i32 48
  store ptr %4, ptr %209, align 8
  %210 = getelementptr nusw i8, ptr %209, i32 8
  store ptr %208, ptr %210, align 8
  %211 = getelementptr nusw i8, ptr %209, i32 16
  store ptr @strew.data.9, ptr %211, align 8
  %212 = load ptr, ptr %0, align 8
  %213 = getelementptr nusw i8, ptr %212, i32 8
  %214 = load ptr, ptr %213, align 8
  %215 = call i32 %214(ptr %0, i64 4, ptr null, ptr %6, ptr %209, i64 0)
  %216 = icmp eq i32 %215, 0
  br i1 %216, label %217, label %317

217:                                              ; preds = %185
  %218 = mul i64 %192, 2
  %219 = mul i64 %218, 3
  %220 = load ptr, ptr %0, align 8
  %221 = getelementptr nusw i8, ptr %220, i32 24
  %222 = load ptr, ptr %221, align 8
  %223 = call i32 %222(ptr %0, i64 %219)
  %224 = icmp eq i32 %223, 0
  br i1 %224, label %225, label %317

225:                                              ; preds = %217
  %226 = add i64 %192, 16383
  %227 = udiv i64 %226, 16384
  %228 = getelementptr nusw i8, ptr %3, i32 72
  %229 = load ptr, ptr %228, align 8
  store i64 %192, ptr %6, align 4
  %230 = getelementptr nusw i8, ptr %6, i32 8
  store ptr %4, ptr %230, align 8
  %231 = getelementptr nusw i8, ptr %6, i32 16
  store ptr %229, ptr %231, align 8
  %232 = getelementptr nusw i8, ptr %6, i32 24
  store ptr @strew.data.10, ptr %232, align 8
  %233 = load ptr, ptr %0, align 8
  %234 = getelementptr nusw i8, ptr %233, i32 32
  %235 = load ptr, ptr %234, align 8
  %236 = call i32 %235(ptr %0, i64 %227, ptr @strew.main.task.1, ptr %6)
  %237 = icmp eq i32 %236, 0
  br i1 %237, label %238, label %317

238:                                              ; preds = %225
  %239 = getelementptr nusw i8, ptr %0, i32 8
  %240 = load i64, ptr %239, align 4
  %241 = urem i64 %240, 2
  %242 = mul i64 %241, 32
  %243 = sub i64 63, %242
  %244 = call i64 @llvm.smin.i64(i64 %243, i64 32)
  %245 = call i64 @llvm.smax.i64(i64 %244, i64 0)
  %246 = getelementptr nusw i8, ptr %3, i32 96
  %247 = load ptr, ptr %246, align 8
  store i64 %192, ptr %6, align 4
  %248 = getelementptr nusw i8, ptr %6, i32 16
  store ptr %205, ptr %248, align 8
  %249 = getelementptr nusw i8, ptr %248, i32 8
  store ptr @strew.data.8, ptr %249, align 8
  %250 = getelementptr nusw i8, ptr %248, i32 16
  store ptr @strew.data.9, ptr %250, align 8
  %251 = getelementptr nusw i8, ptr %248, i32 24
  store ptr %229, ptr %251, align 8
  %252 = getelementptr nusw i8, ptr %248, i32 32
  store ptr %6, ptr %252, align 8
  %253 = getelementptr nusw i8, ptr %248, i32 40
  store ptr @strew.data.9, ptr %253, align 8
  %254 = getelementptr nusw i8, ptr %6, i32 64
  store i64 %245, ptr %254, align 4
  %255 = getelementptr nusw i8, ptr %6, i32 80
  store ptr %247, ptr %255, align 8
  %256 = getelementptr nusw i8, ptr %255, i32 8
  store ptr %254, ptr %256, align 8
  %257 = getelementptr nusw i8, ptr %255, i32 16
  store ptr @strew.data.9, ptr %257, align 8
  %258 = load ptr, ptr %0, align 8
  %259 = getelementptr nusw i8, ptr %258, i32 8
  %260 = load ptr, ptr %259, align 8
  %261 = call i32 %260(ptr %0, i64 3, ptr null, ptr %248, ptr %255, i64 0)
  %262 = icmp eq i32 %261, 0
  br i1 %262, label %263, label %317

263:                                              ; preds = %238
  %264 = getelementptr nusw i8, ptr %2, i32 120
  %265 = load ptr, ptr %264, align 8
  store ptr %265, ptr %6, align 8
  %266 = getelementptr nusw i8, ptr %6, i32 8
  store ptr @strew.data.6, ptr %266, align 8
  %267 = getelementptr nusw i8, ptr %6, i32 16
  store ptr @strew.data.7, ptr %267, align 8
  %268 = getelementptr nusw i8, ptr %6, i32 32
  store ptr %4, ptr %268, align 8
  %269 = getelementptr nusw i8, ptr %268, i32 8
  store ptr @strew.data.6, ptr %269, align 8
  %270 = getelementptr nusw i8, ptr %268, i32 16
  store ptr @strew.data.7, ptr %270, align 8
  %271 = load ptr, ptr %0, align 8
  %272 = getelementptr nusw i8, ptr %271, i32 8
  %273 = load ptr, ptr %272, align 8
  %274 = call i32 %273(ptr %0, i64 2, ptr null, ptr %6, ptr %268, i64 0)
  %275 = icmp eq i32 %274, 0
  br i1 %275, label %276, label %317

276:                                              ; preds = %263
  %277 = getelementptr nusw i8, ptr %3, i32 120
  %278 = load ptr, ptr %277, align 8
  store ptr %4, ptr %6, align 8
  %279 = getelementptr nusw i8, ptr %6, i32 8
  store ptr %278, ptr %279, align 8
  %280 = load ptr, ptr %0, align 8
  %281 = getelementptr nusw i8, ptr %280, i32 32
  %282 = load ptr, ptr %281, align 8
  %283 = call i32 %282(ptr %0, i64 8, ptr @strew.main.task.0, ptr %6)
  %284 = icmp eq i32 %283, 0
  br i1 %284, label %285, label %317

285:                                              ; preds = %276
  %286 = load ptr, ptr %3, align 8
  store i64 %52, ptr %6, align 4
  %287 = getelementptr nusw i8, ptr %6, i32 8
  store i64 4, ptr %287, align 4
  %288 = getelementptr nusw i8, ptr %6, i32 16
  store i64 %99, ptr %288, align 4
  %289 = getelementptr nusw i8, ptr %288, i32 8
  store i64 4, ptr %289, align 4
  %290 = getelementptr nusw i8, ptr %6, i32 32
  store ptr %141, ptr %290, align 8
  %291 = getelementptr nusw i8, ptr %290, i32 8
  store ptr %288, ptr %291, align 8
  %292 = getelementptr nusw i8, ptr %290, i32 16
  store ptr @strew.data.5, ptr %292, align 8
  %293 = getelementptr nusw i8, ptr %6, i32 64
  store i64 %52, ptr %293, align 4
  %294 = getelementptr nusw i8, ptr %293, i32 8
  store i64 4, ptr %294, align 4
  %295 = getelementptr nusw i8, ptr %6, i32 80
  store ptr %286, ptr %295, align 8
  %296 = getelementptr nusw i8, ptr %295, i32 8
  store ptr %293, ptr %296, align 8
  %297 = getelementptr nusw i8, ptr %295, i32 16
  store ptr @strew.data.5, ptr %297, align 8
  %298 = load ptr, ptr %0, align 8
  %299 = getelementptr nusw i8, ptr %298, i32 8
  %300 = load ptr, ptr %299, align 8
  %301 = call i32 %300(ptr %0, i64 1, ptr %6, ptr %290, ptr %295, i64 0)
  %302 = icmp eq i32 %301, 0
  br i1 %302, label %303, label %317

303:                                              ; preds = %285
  %304 = getelementptr nusw i8, ptr %3, i32 24
  %305 = load ptr, ptr %304, align 8
  store ptr %160, ptr %6, align 8
  %306 = getelementptr nusw i8, ptr %6, i32 8
  store ptr @strew.data.1, ptr %306, align 8
  %307 = getelementptr nusw i8, ptr %6, i32 16
  store ptr @strew.data.2, ptr %307, align 8
  %308 = getelementptr nusw i8, ptr %6, i32 32
  store ptr %305, ptr %308, align 8
  %309 = getelementptr nusw i8, ptr %308, i32 8
  store ptr @strew.data.3, ptr %309, align 8
  %310 = getelementptr nusw i8, ptr %308, i32 16
  store ptr @strew.data.4, ptr %310, align 8
  %311 = load ptr, ptr %0, align 8
  %312 = getelementptr nusw i8, ptr %311, i32 8
  %313 = load ptr, ptr %312, align 8
  %314 = call i32 %313(ptr %0, i64 0, ptr null, ptr %6, ptr %308, i64 0)
  %315 = icmp eq i32 %314, 0
  br i1 %315, label %316, label %317

316:                                              ; preds = %303
  ret i32 0

317:                                              ; preds = %303, %285, %276, %263, %238, %225, %217, %185, %179, %173, %159, %140, %131, %117, %76, %70
  %318 = phi i32 [ %73, %70 ], [ %115, %76 ], [ %129, %117 ], [ %138, %131 ], [ %157, %140 ], [ %171, %159 ], [ %177, %173 ], [ %183, %179 ], [ %215, %185 ], [ %223, %217 ], [ %236, %225 ], [ %261, %238 ], [ %274, %263 ], [ %283, %276 ], [ %301, %285 ], [ %314, %303 ]
  ret i32 %318
}

; Function Attrs: noinline nounwind optnone
define internal i32 @strew.main.task.0(ptr %0, ptr %1, i64 %2, i64 %3) #0 {
  %5 = getelementptr nusw i8, ptr %0, i32 24
  %6 = load i64, ptr %5, align 4
  %7 = load ptr, ptr %1, align 8
  %8 = getelementptr nusw i8, ptr %1, i32 8
  %9 = load ptr, ptr %8, align 8
  %10 = mul i64 %2, 32768
  %11 = mul i64 %3, 32768
  %12 = call i64 @llvm.smin.i64(i64 %11, i64 262144)
  %13 = sub i64 %12, %10
  %14 = mul i64 %10, 4
  %15 = getelementptr nusw i8, ptr %7, i64 %14
  %16 = mul i64 %10, 4
  %17 = getelementptr nusw i8, ptr %9, i64 %16
  %18 = call i32 @kernel_2(ptr %0, ptr %15, i64 %13, ptr %17)
  %19 = icmp eq i32 %18, 0
  br i1 %19, label %20, label %21

20:                                               ; preds = %4
  ret i32 0

21:                                               ; preds = %4
  %22 = phi i32 [ %18, %4 ]
  ret i32 %22
}

; Function Attrs: noinline nounwind optnone
define internal i32 @strew.main.task.1(ptr %0, ptr %1, i64 %2, i64 %3) #0 {
  %5 = getelementptr nusw i8, ptr %0, i32 24
  %6 = load i64, ptr %5, align 4
  %7 = load i64, ptr %1, align 4
  %8 = getelementptr nusw i8, ptr %1, i32 8
  %9 = load ptr, ptr %8, align 8
  %10 = getelementptr nusw i8, ptr %1, i32 16
  %11 = load ptr, ptr %10, align 8
  %12 = getelementptr nusw i8, ptr %1, i32 24
  %13 = load ptr, ptr %12, align 8
  %14 = mul i64 %2, 16384
  %15 = mul i64 %3, 16384
  %16 = call i64 @llvm.smin.i64(i64 %15, i64 %7)
  %17 = sub i64 %16, %14
  %18 = mul i64 %14, 4
  %19 = getelementptr nusw i8, ptr %9, i64 %18
  %20 = mul i64 %14, 4
  %21 = getelementptr nusw i8, ptr %11, i64 %20
  %22 = call i32 @kernel_1(ptr %0, ptr %19, i64 %17, ptr %13, ptr %21)
  %23 = icmp eq i32 %22, 0
  br i1 %23, label %24, label %25

24:                                               ; preds = %4
  ret i32 0

25:                                               ; preds = %4
  %26 = phi i32 [ %22, %4 ]
  ret i32 %26
}

; Function Attrs: nounwind
define internal i32 @kernel_0(ptr %0, ptr noalias %1, ptr noalias %2) #1 {
  br label %.preheader

.preheader:                                       ; preds = %3, %.preheader
  %4 = phi i64 [ 0, %3 ], [ %13, %.preheader ]
  %.idx = shl nsw i64 %4, 3
  %5 = getelementptr nusw nuw i8, ptr %1, i64 %.idx
  %6 = getelementptr nusw nuw float, ptr %2, i64 %4
  %wide.load = load <2 x float>, ptr %5, align 4
  %7 = getelementptr nusw nuw i8, ptr %6, i64 12
  %8 = load float, ptr %6, align 4
  %9 = load float, ptr %7, align 4
  %10 = insertelement <2 x float> poison, float %8, i64 0
  %11 = insertelement <2 x float> %10, float %9, i64 1
  %12 = fadd <2 x float> %wide.load, %11
  store <2 x float> %12, ptr %5, align 4
  %13 = add nuw nsw i64 %4, 1
  %exitcond1.not = icmp eq i64 %13, 3
  br i1 %exitcond1.not, label %14, label %.preheader

14:                                               ; preds = %.preheader
  ret i32 0
}

; Function Attrs: nounwind
define internal i32 @kernel_1(ptr %0, ptr noalias %1, i64 %2, ptr noalias %3, ptr noalias %4) #1 {
  %6 = icmp sgt i64 %2, 0
  br i1 %6, label %iter.check, label %.preheader1

iter.check:                                       ; preds = %5
  %min.iters.check = icmp ult i64 %2, 4
  br i1 %min.iters.check, label %vec.epilog.scalar.ph, label %vector.main.loop.iter.check

vector.main.loop.iter.check:                      ; preds = %iter.check
  %min.iters.check5 = icmp ult i64 %2, 32
  br i1 %min.iters.check5, label %vec.epilog.ph, label %vector.ph

vector.ph:                                        ; preds = %vector.main.loop.iter.check
  %n.vec = and i64 %2, 9223372036854775776
  br label %vector.body

vector.body:                                      ; preds = %vector.body, %vector.ph
  %index = phi i64 [ 0, %vector.ph ], [ %index.next, %vector.body ]
  %7 = getelementptr nusw float, ptr %4, i64 %index
  %8 = getelementptr nusw nuw i8, ptr %7, i64 32
  %9 = getelementptr nusw nuw i8, ptr %7, i64 64
  %10 = getelementptr nusw nuw i8, ptr %7, i64 96
  store <8 x float> zeroinitializer, ptr %7, align 4
  store <8 x float> zeroinitializer, ptr %8, align 4
  store <8 x float> zeroinitializer, ptr %9, align 4
  store <8 x float> zeroinitializer, ptr %10, align 4
  %index.next = add nuw i64 %index, 32
  %11 = icmp eq i64 %index.next, %n.vec
  br i1 %11, label %middle.block, label %vector.body, !llvm.loop !1

middle.block:                                     ; preds = %vector.body
  %cmp.n = icmp eq i64 %2, %n.vec
  br i1 %cmp.n, label %.preheader1, label %vec.epilog.iter.check

vec.epilog.iter.check:                            ; preds = %middle.block
  %n.vec.remaining = and i64 %2, 28
  %min.epilog.iters.check = icmp eq i64 %n.vec.remaining, 0
  br i1 %min.epilog.iters.check, label %vec.epilog.scalar.ph, label %vec.epilog.ph

vec.epilog.ph:                                    ; preds = %vec.epilog.iter.check, %vector.main.loop.iter.check
  %vec.epilog.resume.val = phi i64 [ %n.vec, %vec.epilog.iter.check ], [ 0, %vector.main.loop.iter.check ]
  %n.vec7 = and i64 %2, 9223372036854775804
  br label %vec.epilog.vector.body

vec.epilog.vector.body:                           ; preds = %vec.epilog.vector.body, %vec.epilog.ph
  %index8 = phi i64 [ %vec.epilog.resume.val, %vec.epilog.ph ], [ %index.next9, %vec.epilog.vector.body ]
  %12 = getelementptr nusw float, ptr %4, i64 %index8
  store <4 x float> zeroinitializer, ptr %12, align 4
  %index.next9 = add nuw i64 %index8, 4
  %13 = icmp eq i64 %index.next9, %n.vec7
  br i1 %13, label %vec.epilog.middle.block, label %vec.epilog.vector.body, !llvm.loop !4

vec.epilog.middle.block:                          ; preds = %vec.epilog.vector.body
  %cmp.n10 = icmp eq i64 %2, %n.vec7
  br i1 %cmp.n10, label %.preheader1, label %vec.epilog.scalar.ph

vec.epilog.scalar.ph:                             ; preds = %vec.epilog.iter.check, %vec.epilog.middle.block, %iter.check
  %bc.resume.val = phi i64 [ %n.vec7, %vec.epilog.middle.block ], [ %n.vec, %vec.epilog.iter.check ], [ 0, %iter.check ]
  br label %.lr.ph

.preheader1.loopexit:                             ; preds = %.lr.ph
  br label %.preheader1

.preheader1:                                      ; preds = %.preheader1.loopexit, %middle.block, %vec.epilog.middle.block, %5
  %14 = icmp sgt i64 %2, 0
  %min.iters.check11 = icmp ult i64 %2, 4
  %min.iters.check14 = icmp ult i64 %2, 32
  %n.vec18 = and i64 %2, 9223372036854775776
  %cmp.n30 = icmp eq i64 %2, %n.vec18
  %n.vec.remaining35 = and i64 %2, 28
  %min.epilog.iters.check36 = icmp eq i64 %n.vec.remaining35, 0
  %n.vec38 = and i64 %2, 9223372036854775804
  %cmp.n47 = icmp eq i64 %2, %n.vec38
  br label %.preheader

.lr.ph:                                           ; preds = %vec.epilog.scalar.ph, %.lr.ph
  %15 = phi i64 [ %17, %.lr.ph ], [ %bc.resume.val, %vec.epilog.scalar.ph ]
  %16 = getelementptr nusw nuw float, ptr %4, i64 %15
  store float 0.000000e+00, ptr %16, align 4
  %17 = add nuw nsw i64 %15, 1
  %exitcond.not = icmp eq i64 %17, %2
  br i1 %exitcond.not, label %.preheader1.loopexit, label %.lr.ph, !llvm.loop !5

.preheader:                                       ; preds = %.preheader1, %._crit_edge
  %18 = phi i64 [ 0, %.preheader1 ], [ %51, %._crit_edge ]
  %invariant.gep = getelementptr float, ptr %1, i64 %18
  br i1 %14, label %iter.check13, label %._crit_edge

iter.check13:                                     ; preds = %.preheader
  %19 = getelementptr nusw nuw float, ptr %3, i64 %18
  %20 = load float, ptr %19, align 4
  br i1 %min.iters.check11, label %vec.epilog.scalar.ph32, label %vector.main.loop.iter.check15

vector.main.loop.iter.check15:                    ; preds = %iter.check13
  br i1 %min.iters.check14, label %vec.epilog.ph33, label %vector.ph16

vector.ph16:                                      ; preds = %vector.main.loop.iter.check15
  %broadcast.splatinsert = insertelement <8 x float> poison, float %20, i64 0
  %broadcast.splat = shufflevector <8 x float> %broadcast.splatinsert, <8 x float> poison, <8 x i32> zeroinitializer
  br label %vector.body19

vector.body19:                                    ; preds = %vector.body19, %vector.ph16
  %index20 = phi i64 [ 0, %vector.ph16 ], [ %index.next28, %vector.body19 ]
  %21 = getelementptr nusw float, ptr %4, i64 %index20
  %22 = getelementptr nusw nuw i8, ptr %21, i64 32
  %23 = getelementptr nusw nuw i8, ptr %21, i64 64
  %24 = getelementptr nusw nuw i8, ptr %21, i64 96
  %wide.load = load <8 x float>, ptr %21, align 4
  %wide.load21 = load <8 x float>, ptr %22, align 4
  %wide.load22 = load <8 x float>, ptr %23, align 4
  %wide.load23 = load <8 x float>, ptr %24, align 4
  %25 = getelementptr float, ptr %invariant.gep, i64 %index20
  %26 = getelementptr i8, ptr %25, i64 32
  %27 = getelementptr i8, ptr %25, i64 64
  %28 = getelementptr i8, ptr %25, i64 96
  %wide.load24 = load <8 x float>, ptr %25, align 4
  %wide.load25 = load <8 x float>, ptr %26, align 4
  %wide.load26 = load <8 x float>, ptr %27, align 4
  %wide.load27 = load <8 x float>, ptr %28, align 4
  %29 = fmul contract <8 x float> %wide.load24, %broadcast.splat
  %30 = fmul contract <8 x float> %wide.load25, %broadcast.splat
  %31 = fmul contract <8 x float> %wide.load26, %broadcast.splat
  %32 = fmul contract <8 x float> %wide.load27, %broadcast.splat
  %33 = fadd reassoc contract <8 x float> %wide.load, %29
  %34 = fadd reassoc contract <8 x float> %wide.load21, %30
  %35 = fadd reassoc contract <8 x float> %wide.load22, %31
  %36 = fadd reassoc contract <8 x float> %wide.load23, %32
  store <8 x float> %33, ptr %21, align 4
  store <8 x float> %34, ptr %22, align 4
  store <8 x float> %35, ptr %23, align 4
  store <8 x float> %36, ptr %24, align 4
  %index.next28 = add nuw i64 %index20, 32
  %37 = icmp eq i64 %index.next28, %n.vec18
  br i1 %37, label %middle.block29, label %vector.body19, !llvm.loop !6

middle.block29:                                   ; preds = %vector.body19
  br i1 %cmp.n30, label %._crit_edge, label %vec.epilog.iter.check34

vec.epilog.iter.check34:                          ; preds = %middle.block29
  br i1 %min.epilog.iters.check36, label %vec.epilog.scalar.ph32, label %vec.epilog.ph33

vec.epilog.ph33:                                  ; preds = %vec.epilog.iter.check34, %vector.main.loop.iter.check15
  %vec.epilog.resume.val31 = phi i64 [ %n.vec18, %vec.epilog.iter.check34 ], [ 0, %vector.main.loop.iter.check15 ]
  %broadcast.splatinsert39 = insertelement <4 x float> poison, float %20, i64 0
  %broadcast.splat40 = shufflevector <4 x float> %broadcast.splatinsert39, <4 x float> poison, <4 x i32> zeroinitializer
  br label %vec.epilog.vector.body41

vec.epilog.vector.body41:                         ; preds = %vec.epilog.vector.body41, %vec.epilog.ph33
  %index42 = phi i64 [ %vec.epilog.resume.val31, %vec.epilog.ph33 ], [ %index.next45, %vec.epilog.vector.body41 ]
  %38 = getelementptr nusw float, ptr %4, i64 %index42
  %wide.load43 = load <4 x float>, ptr %38, align 4
  %39 = getelementptr float, ptr %invariant.gep, i64 %index42
  %wide.load44 = load <4 x float>, ptr %39, align 4
  %40 = fmul contract <4 x float> %wide.load44, %broadcast.splat40
  %41 = fadd reassoc contract <4 x float> %wide.load43, %40
  store <4 x float> %41, ptr %38, align 4
  %index.next45 = add nuw i64 %index42, 4
  %42 = icmp eq i64 %index.next45, %n.vec38
  br i1 %42, label %vec.epilog.middle.block46, label %vec.epilog.vector.body41, !llvm.loop !7

vec.epilog.middle.block46:                        ; preds = %vec.epilog.vector.body41
  br i1 %cmp.n47, label %._crit_edge, label %vec.epilog.scalar.ph32

vec.epilog.scalar.ph32:                           ; preds = %vec.epilog.iter.check34, %vec.epilog.middle.block46, %iter.check13
  %bc.resume.val48 = phi i64 [ %n.vec38, %vec.epilog.middle.block46 ], [ %n.vec18, %vec.epilog.iter.check34 ], [ 0, %iter.check13 ]
  br label %43

43:                                               ; preds = %vec.epilog.scalar.ph32, %43
  %44 = phi i64 [ %bc.resume.val48, %vec.epilog.scalar.ph32 ], [ %50, %43 ]
  %45 = getelementptr nusw nuw float, ptr %4, i64 %44
  %46 = load float, ptr %45, align 4
  %gep = getelementptr float, ptr %invariant.gep, i64 %44
  %47 = load float, ptr %gep, align 4
  %48 = fmul contract float %47, %20
  %49 = fadd reassoc contract float %46, %48
  store float %49, ptr %45, align 4
  %50 = add nuw nsw i64 %44, 1
  %exitcond3.not = icmp eq i64 %50, %2
  br i1 %exitcond3.not, label %._crit_edge.loopexit, label %43, !llvm.loop !8

._crit_edge.loopexit:                             ; preds = %43
  br label %._crit_edge

._crit_edge:                                      ; preds = %._crit_edge.loopexit, %middle.block29, %vec.epilog.middle.block46, %.preheader
  %51 = add nuw nsw i64 %18, 1
  %exitcond4.not = icmp eq i64 %51, 3
  br i1 %exitcond4.not, label %52, label %.preheader

52:                                               ; preds = %._crit_edge
  ret i32 0
}

; Function Attrs: nounwind
define internal i32 @kernel_2(ptr %0, ptr noalias %1, i64 %2, ptr noalias %3) #1 {
  %5 = icmp sgt i64 %2, 0
  br i1 %5, label %iter.check, label %._crit_edge

iter.check:                                       ; preds = %4
  %min.iters.check = icmp ult i64 %2, 4
  br i1 %min.iters.check, label %vec.epilog.scalar.ph, label %vector.main.loop.iter.check

vector.main.loop.iter.check:                      ; preds = %iter.check
  %min.iters.check1 = icmp ult i64 %2, 32
  br i1 %min.iters.check1, label %vec.epilog.ph, label %vector.ph

vector.ph:                                        ; preds = %vector.main.loop.iter.check
  %n.vec = and i64 %2, 9223372036854775776
  br label %vector.body

vector.body:                                      ; preds = %vector.body, %vector.ph
  %index = phi i64 [ 0, %vector.ph ], [ %index.next, %vector.body ]
  %6 = getelementptr nusw i32, ptr %1, i64 %index
  %7 = getelementptr nusw nuw i8, ptr %6, i64 32
  %8 = getelementptr nusw nuw i8, ptr %6, i64 64
  %9 = getelementptr nusw nuw i8, ptr %6, i64 96
  %wide.load = load <8 x i32>, ptr %6, align 4
  %wide.load2 = load <8 x i32>, ptr %7, align 4
  %wide.load3 = load <8 x i32>, ptr %8, align 4
  %wide.load4 = load <8 x i32>, ptr %9, align 4
  %10 = mul <8 x i32> %wide.load, %wide.load
  %11 = mul <8 x i32> %wide.load2, %wide.load2
  %12 = mul <8 x i32> %wide.load3, %wide.load3
  %13 = mul <8 x i32> %wide.load4, %wide.load4
  %14 = getelementptr nusw i32, ptr %3, i64 %index
  %15 = getelementptr nusw nuw i8, ptr %14, i64 32
  %16 = getelementptr nusw nuw i8, ptr %14, i64 64
  %17 = getelementptr nusw nuw i8, ptr %14, i64 96
  store <8 x i32> %10, ptr %14, align 4
  store <8 x i32> %11, ptr %15, align 4
  store <8 x i32> %12, ptr %16, align 4
  store <8 x i32> %13, ptr %17, align 4
  %index.next = add nuw i64 %index, 32
  %18 = icmp eq i64 %index.next, %n.vec
  br i1 %18, label %middle.block, label %vector.body, !llvm.loop !9

middle.block:                                     ; preds = %vector.body
  %cmp.n = icmp eq i64 %2, %n.vec
  br i1 %cmp.n, label %._crit_edge, label %vec.epilog.iter.check

vec.epilog.iter.check:                            ; preds = %middle.block
  %n.vec.remaining = and i64 %2, 28
  %min.epilog.iters.check = icmp eq i64 %n.vec.remaining, 0
  br i1 %min.epilog.iters.check, label %vec.epilog.scalar.ph, label %vec.epilog.ph

vec.epilog.ph:                                    ; preds = %vec.epilog.iter.check, %vector.main.loop.iter.check
  %vec.epilog.resume.val = phi i64 [ %n.vec, %vec.epilog.iter.check ], [ 0, %vector.main.loop.iter.check ]
  %n.vec6 = and i64 %2, 9223372036854775804
  br label %vec.epilog.vector.body

vec.epilog.vector.body:                           ; preds = %vec.epilog.vector.body, %vec.epilog.ph
  %index7 = phi i64 [ %vec.epilog.resume.val, %vec.epilog.ph ], [ %index.next9, %vec.epilog.vector.body ]
  %19 = getelementptr nusw i32, ptr %1, i64 %index7
  %wide.load8 = load <4 x i32>, ptr %19, align 4
  %20 = mul <4 x i32> %wide.load8, %wide.load8
  %21 = getelementptr nusw i32, ptr %3, i64 %index7
  store <4 x i32> %20, ptr %21, align 4
  %index.next9 = add nuw i64 %index7, 4
  %22 = icmp eq i64 %index.next9, %n.vec6
  br i1 %22, label %vec.epilog.middle.block, label %vec.epilog.vector.body, !llvm.loop !10

vec.epilog.middle.block:                          ; preds = %vec.epilog.vector.body
  %cmp.n10 = icmp eq i64 %2, %n.vec6
  br i1 %cmp.n10, label %._crit_edge, label %vec.epilog.scalar.ph

vec.epilog.scalar.ph:                             ; preds = %vec.epilog.iter.check, %vec.epilog.middle.block, %iter.check
  %bc.resume.val = phi i64 [ %n.vec6, %vec.epilog.middle.block ], [ %n.vec, %vec.epilog.iter.check ], [ 0, %iter.check ]
  br label %.lr.ph

.lr.ph:                                           ; preds = %vec.epilog.scalar.ph, %.lr.ph
  %23 = phi i64 [ %28, %.lr.ph ], [ %bc.resume.val, %vec.epilog.scalar.ph ]
  %24 = getelementptr nusw nuw i32, ptr %1, i64 %23
  %25 = load i32, ptr %24, align 4
  %26 = mul i32 %25, %25
  %27 = getelementptr nusw nuw i32, ptr %3, i64 %23
  store i32 %26, ptr %27, align 4
  %28 = add nuw nsw i64 %23, 1
  %exitcond.not = icmp eq i64 %28, %2
  br i1 %exitcond.not, label %._crit_edge.loopexit, label %.lr.ph, !llvm.loop !11

._crit_edge.loopexit:                             ; preds = %.lr.ph
  br label %._crit_edge

._crit_edge:                                      ; preds = %._crit_edge.loopexit, %middle.block, %vec.epilog.middle.block, %4
  ret i32 0
}

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.smin.i64(i64, i64) #2

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.smax.i64(i64, i64) #2

attributes #0 = { noinline nounwind optnone }
attributes #1 = { nounwind }
attributes #2 = { nocallback nofree nosync nounwind speculatable willreturn memory(none) }

!llvm.module.flags = !{!0}

!0 = !{i32 2, !"Debug Info Version", i32 3}
!1 = distinct !{!1, !2, !3}
!2 = !{!"llvm.loop.isvectorized", i32 1}
!3 = !{!"llvm.loop.unroll.runtime.disable"}
!4 = distinct !{!4, !2, !3}
!5 = distinct !{!5, !3, !2}
!6 = distinct !{!6, !2, !3}
!7 = distinct !{!7, !2, !3}
!8 = distinct !{!8, !3, !2}
!9 = distinct !{!9, !2, !3}
!10 = distinct !{!10, !2, !3}
!11 = distinct !{!11, !3, !2}
